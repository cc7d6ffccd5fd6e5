# Filters a recording of any length by overlap-save: a 1,024-point FFT, multiplication by the
# spectrum of the taps, and an inverse FFT. On a GPU the three blocks fuse into one kernel.
#
#   bandsaw run fft_filter.yaml input=capture.sigmf-meta [taps=FILE] [output=FILE]
vars:
  input:
  output: filtered.sigmf-meta
  taps: [0.0625, 0.25, 0.375, 0.25, 0.0625]   # or a file of up to 129 taps
blocks:
  recording: {type: file_source, path: "${input}"}
  forward:   {type: fft, size: 1024, overlap: 128}
  product:   {type: multiply, taps: "${taps}"}
  inverse:   {type: ifft}
  sink:      {type: file_sink, path: "${output}"}
connect:
  - recording -> forward -> product -> inverse -> sink
