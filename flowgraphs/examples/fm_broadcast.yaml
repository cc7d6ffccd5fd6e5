# Writes a mono WAV file for every 100 kHz channel in a recording of the FM broadcast band.
#
#   bandsaw run fm_broadcast.yaml input=capture.sigmf-meta [deemphasis=75] [output=DIR/]
vars:
  input:
  deemphasis: 50   # microseconds; 75 in the Americas
  output: stations/
blocks:
  recording:   {type: file_source, path: "${input}"}
  # A station is about twice as wide as the spacing, so the channels overlap.
  channelizer:
    type: channelizer
    spacing: 100k
    grid: 100M
    passband: 1.6
    stopband: 2.4
    oversample: 4
  demodulator: {type: fm_demod, mode: broadcast, deemphasis: "${deemphasis}"}
  sink:        {type: file_sink, path: "${output}"}
connect:
  - recording -> channelizer -> demodulator -> sink
