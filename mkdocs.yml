site_name: jnn
site_description: A JAX research framework for neural networks, from McCulloch–Pitts to attention
extra_css: [style.css]
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py*"
nav:
  - Start: index.md
  - Hopfield and Ising nets:
      - Memory: memory.md
      - Temperature: temperature.md
      - Optimisation: optimisation.md
      - Spin glasses: spin-glasses.md
      - Boltzmann machines: boltzmann.md
      - Graded nets and equilibrium propagation: graded.md
      - Engines: engines.md
  - Networks and gradients:
      - Gradients: gradients.md
      - Methods: methods.md
      - The gradient checker: checker.md
      - Layers and losses: layers.md
      - Training: training.md
      - Classic learners: classic.md
  - Running jnn:
      - Data: data.md
      - Saving and loading: storage.md
      - Devices: devices.md
      - Command line: command-line.md
  - The project:
      - Benchmarks: benchmarks.md
      - Experiments: experiments.md
      - Architecture: architecture.md
  - API reference:
      - Hopfield and Ising nets: api/hopfield.md
      - Boltzmann machines: api/boltzmann.md
      - Layers, models and losses: api/layers.md
      - Gradients and methods: api/gradients.md
      - Training: api/training.md
      - Classic learners: api/classic.md
      - Data and files: api/data.md
      - Figures: api/plot.md
      - Timing: api/bench.md
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/api/reference.py]
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            members_order: alphabetical
            show_submodules: false
validation:
  anchors: warn
  unrecognized_links: warn
