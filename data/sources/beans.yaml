# 1,295 phone photos from Ugandan fields in 3 classes, with three predefined splits; 180 MB.
format: 1
name: iBean
credit: Makerere AI Lab
licence: MIT
archives:
  - url: https://huggingface.co/datasets/AI-Lab-Makerere/beans/resolve/27aa014ce09b193e1a6f58112d4a66e0eddb69c5/data/train.zip
    sha256: 284fe8456ce20687f4367ae7ad94a64577e7f9fde2c2c6b1c74340ab5dc82715
  - url: https://huggingface.co/datasets/AI-Lab-Makerere/beans/resolve/27aa014ce09b193e1a6f58112d4a66e0eddb69c5/data/validation.zip
    sha256: 90b7aa1c26d91d9afff07a30bbc67a5ea34f1f1397f068d8675be09d7d0c602d
  - url: https://huggingface.co/datasets/AI-Lab-Makerere/beans/resolve/27aa014ce09b193e1a6f58112d4a66e0eddb69c5/data/test.zip
    sha256: ca67b15d960d1e2fd9d23fd8498ce86818ead90755c630a43baf19ec4af09312
