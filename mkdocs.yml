site_name: dqn-vec
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # which would be fetched from another site
extra_css: [tables.css]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.escapeall
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # the anchors that GitHub makes
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Start:
      - Tutorial: start/tutorial.md
      - Your own env: start/your-own-env.md
      - Choosing settings: start/settings.md
      - Coming from Stable-Baselines3: start/sb3.md
      - Coming from CleanRL: start/cleanrl.md
  - Guides:
      - Trained agents: guides/agents.md
      - Export: guides/export.md
      - Troubleshooting: guides/troubleshooting.md
      - Tuning: guides/tuning.md
      - Sweeps: guides/sweeps.md
      - Reports: guides/reports.md
      - Reproducing a run: guides/reproducing.md
      - An agent from parts: guides/parts.md
      - Your own network: guides/own-network.md
      - Many devices: guides/branching.md
      - Goals: guides/hindsight.md
      - Learning from fewer steps: guides/sample-efficiency.md
      - Callbacks: guides/callbacks.md
      - Changing the algorithm: guides/changing-the-algorithm.md
      - Other people's envs: guides/envs.md
      - Batched envs: guides/batched-envs.md
      - Atari: guides/atari.md
      - Images with vectors: guides/multi-input.md
      - Memory: guides/recurrent.md
      - Rainbow: guides/rainbow.md
      - Learning from a log: guides/offline.md
      - From a log to an agent: guides/from-a-log.md
      - Imitation: guides/imitation.md
      - Large data sets: guides/large-data-sets.md
      - Sequence replay: guides/sequence-replay.md
  - Reference:
      - Flags: reference/flags.md
      - Run folders: reference/runs.md
      - Step counting: reference/step-counting.md
      - Observations: reference/observations.md
      - Env checks and state: reference/env-checks.md
      - The code: reference/map.md
  - Results:
      - Learning: results/index.md
      - Speed: results/speed.md
      - The general preset: results/general.md
      - Atari-100k: results/atari-100k.md
      - Running the benchmarks: results/benchmarks.md
