# About 2,580 field photos in 28 classes, with predefined training and test splits.
# Pinned by commit, since GitHub does not guarantee a stable checksum for an archive.
format: 1
name: PlantDoc
credit: Singh et al. 2020, doi:10.1145/3371158.3371196
licence: CC BY 4.0
archives:
  - url: https://github.com/pratikkayal/PlantDoc-Dataset/archive/5467f6012d78d1c446145d5f582da6096f852ae8.zip
