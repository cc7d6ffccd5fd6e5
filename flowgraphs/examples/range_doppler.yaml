# Computes range-Doppler maps from the beat signal of an FMCW radar, recorded as consecutive chirps.
#
#   bandsaw run range_doppler.yaml input=beat.sigmf-meta [samples=256] [chirps=128]
#
# Column c of a map is the range c x (speed of light) / (2 x swept bandwidth). Row r is a Doppler
# shift of r / chirps times the chirp rate, and the upper half of the rows are the negative shifts:
#
#   maps = numpy.fromfile("maps.cf32", "complex64").reshape(-1, chirps, samples)
vars:
  input:
  samples: 256   # per chirp
  chirps: 128    # per map
  output: maps.cf32
blocks:
  beat: {type: file_source, path: "${input}"}
  maps: {type: fft2d, rows: "${chirps}", columns: "${samples}"}
  sink: {type: file_sink, path: "${output}"}
connect:
  - beat -> maps -> sink
