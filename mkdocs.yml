site_name: Lamina
site_description: Tensors, autodiff and deep learning with PyTorch's API, in Python down to the vector instruction
use_directory_urls: false # so that site/index.html opens without a server

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.prune, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }
extra_css: [style.css]

hooks: [tools/reference_pages.py]
markdown_extensions:
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - start.md
      - pytorch.md
      - examples.md
      - benchmarks.md
  - Training:
      - learner.md
      - training.md
      - modules.md
      - optimizers.md
      - distributed.md
  - Compiling:
      - compiling.md
      - custom-ops.md
  - Pretrained models:
      - models.md
      - generating.md
      - finetuning.md
      - encoders.md
      - tokenizers.md
      - quantization.md
      - exporting.md
  - Science:
      - transforms.md
      - einsum.md
      - linalg.md
      - fft.md
      - complex.md
      - distributions.md
  - Devices:
      - devices.md
      - settings.md
  - Inside:
      - tour.md
      - architecture.md
  # tools/reference_pages.py adds the API's pages to this section.
  - Reference:
      - commands.md
      - files.md
      - ops.md
      - coverage.md
