blocks:
  input: {type: file_source, path: band.sigmf-meta}
  spectrum: {type: spectrum, oversample: 2, average: 4}
  detect: {type: detect}
  extract: {type: extract}
  scan: {type: signal_sink, path: signals/}
  annotations: {type: annotation_sink, path: signals/annotations.sigmf-meta}
connect:
- input -> spectrum -> detect
- input -> extract.in
- detect -> extract.signals -> scan
- input -> annotations.in
- detect -> annotations.signals
