# Any key of params.yaml may be left out, and DVC refuses to track one that is missing. So the stages
# that read the file track all of it. The decoded images and the trial store are kept outside DVC's
# outputs, which it deletes before a stage runs: a stage that runs again does only the work that is new.
stages:
  prepare:
    cmd: python -m stages.prepare
    params:
      - params.yaml:
    deps:
      - stages/prepare.py
      - pipeline/config
      - halrp/data
      - pipeline/data
      - pipeline/stage_files.py
    outs:
      - .work/stages/data.json: { cache: false }

  streams:
    cmd: python -m stages.streams
    params:
      - params.yaml:
    deps:
      - stages/streams.py
      - halrp/recipes.toml
      - halrp/data
      - pipeline/data
      - pipeline/config
      - .work/stages/data.json
      - .work/stages/inputs # links to the data files, made by prepare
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
      - .work/stages/code # links to the user's methods and models, made by prepare
      - .work/stages/streams.safetensors
    outs:
      - .work/stages/trials.json: { cache: false }

  evaluate:
    cmd: python -m stages.evaluate
    deps:
      - stages/evaluate.py
      - halrp/metrics.py
      - pipeline/results
      - .work/stages/trials.json
    outs:
      - results/accuracy.parquet: { cache: false }
      - results/ranks.parquet: { cache: false }
      - results/resources.parquet: { cache: false }
      - results/tasks.parquet: { cache: false }
      - results/trials.parquet: { cache: false }

  aggregate:
    cmd: python -m stages.aggregate
    deps:
      - stages/aggregate.py
      - halrp/metrics.py
      - pipeline/published.csv
      - pipeline/report
      - pipeline/results
      - results/accuracy.parquet
      - results/ranks.parquet
      - results/resources.parquet
      - results/tasks.parquet
      - results/trials.parquet
    outs:
      - results/opd.parquet
      - results/summary.parquet
      - results/report.html
      - results/plots
    metrics:
      - results/metrics.json

# Images, since the page that DVC makes of data files needs a network.
plots:
  - results/plots
