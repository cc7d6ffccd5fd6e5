blocks:
  input: {type: file_source, path: band.sigmf-meta}
  powers: {type: spectrum, fit: 768}
  picture: {type: spectrogram_sink, path: band.png}
  spectrum: {type: spectrum, oversample: 2, average: 4}
  detect: {type: detect}
connect:
- input -> powers -> picture.in
- input -> spectrum -> detect
- detect -> picture.signals
