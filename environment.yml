# conda env create -f environment.yml && conda activate qbmlab
name: qbmlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - anywidget
  - ipywidgets
  - jupyterlab
  - networkx
  - numba
  - numpy
  - pandas
  - plotly
  - scikit-learn
  - scipy
  - tqdm
  - pip
  # pip adds the rest, dimod and the D-Wave packages among them, from pyproject.toml.
  - pip:
      - --editable .
