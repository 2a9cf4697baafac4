# Any key of params.yaml may be left out, and DVC refuses to track one that is missing. So the stages
# that read the file track all of it. The decoded images and the trial store are kept outside DVC's
# outputs, which it deletes before a stage runs: a stage that runs again does only the work that is new.
# The files in results/ persist, since one of them may be a user's: the stages replace only their own.
stages:
  prepare:
    cmd: python -m stages.prepare
    params:
      - params.yaml:
    deps:
      - stages/prepare.py
      - stages/links.py
      - halrp/checkpoints
      - halrp/data
      - halrp/inputs.py
      - halrp/models
      - halrp/registry.py
      - pipeline/config
      - pipeline/data
      - pipeline/digests
      - pipeline/stage_files.py
    outs:
      - .work/stages/data.json: { cache: false }

  streams:
    cmd: python -m stages.streams
    params:
      - params.yaml:
    deps:
      - stages/streams.py
      - halrp/data
      - halrp/recipes.py
      - halrp/recipes.toml
      - pipeline/config
      - pipeline/data
      - pipeline/experiment.py
      - .work/stages/data.json
      - .work/stages/inputs # links to the data files, made by prepare
      - .work/stages/model # and to the user's model, which may state an image size
    outs:
      - .work/stages/streams.safetensors: { cache: false }

  train:
    cmd: python -m stages.train
    params:
      - params.yaml:
    deps:
      - stages/train.py
      - halrp
      - pipeline
      - .work/stages/data.json
      - .work/stages/inputs
      - .work/stages/model
      - .work/stages/code # links to the user's methods
      - .work/stages/streams.safetensors
    outs:
      - .work/stages/trials.json: { cache: false }

  evaluate:
    cmd: python -m stages.evaluate
    deps:
      - stages/evaluate.py
      - halrp/metrics.py
      - pipeline/results
      - pipeline/store
      - .work/stages/trials.json
    outs:
      - results/accuracy.parquet: { persist: true }
      - results/losses.parquet: { persist: true }
      - results/missing.parquet: { persist: true }
      - results/ranks.parquet: { persist: true }
      - results/resources.parquet: { persist: true }
      - results/scalars.parquet: { persist: true }
      - results/tasks.parquet: { persist: true }
      - results/trials.parquet: { persist: true }

  aggregate:
    cmd: python -m stages.aggregate
    deps:
      - stages/aggregate.py
      - halrp/metrics.py
      - pipeline/published.csv
      - pipeline/report
      - pipeline/results
      - results/accuracy.parquet
      - results/losses.parquet
      - results/missing.parquet
      - results/ranks.parquet
      - results/resources.parquet
      - results/scalars.parquet
      - results/tasks.parquet
      - results/trials.parquet
    outs:
      - results/opd.parquet: { persist: true }
      - results/summary.parquet: { persist: true }
      - results/report.html: { persist: true }
      - results/plots: { persist: true }
    metrics:
      - results/metrics.json: { persist: true }

# Images, since the page that DVC makes of data files needs a network.
plots:
  - results/plots
