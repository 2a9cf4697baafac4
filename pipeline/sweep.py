"""`python -m pipeline.sweep` is `halrp run`, in the form that `ray job submit` takes."""

from pipeline.commands.sweeps import run

if __name__ == "__main__":
    run()
