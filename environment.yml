# conda env create -f environment.yml && conda activate nbpasses && nbpasses lab
name: nbpasses
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.9
  - huggingface_hub>=0.30
  - ipywidgets>=8.1
  - jupyterlab>=4.4
  - llvmlite>=0.45
  - markupsafe>=2.1
  - numpy>=2.0
  - onnx>=1.18
  - platformdirs>=4
  - protobuf>=6
  - pygraphviz>=2
  - python-graphviz>=0.20
  # The `test` extra
  - hypothesis>=6.100
  - nbval>=0.11
  - pytest>=8.4
  - pip
  - pip:
      - --editable .
