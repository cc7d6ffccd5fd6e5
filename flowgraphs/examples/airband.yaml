# Writes a WAV file for every AM channel in a recording of the airband, 118 to 137 MHz.
#
#   bandsaw run airband.yaml input=capture.sigmf-meta [squelch=-60] [output=DIR/]
#
# For channels that are 8.33 kHz apart, add spacing=8333.333333.
vars:
  input:
  spacing: 25k
  squelch: -50   # dBFS; `bandsaw channelize` without --out prints the idle channels' power
  output: airband/
blocks:
  recording:   {type: file_source, path: "${input}"}
  channelizer: {type: channelizer, spacing: "${spacing}", grid: 118M}
  squelch:     {type: squelch, threshold: "${squelch}"}
  demodulator: {type: am_demod, rate: 8k, high: 3k}
  sink:        {type: file_sink, path: "${output}"}
connect:
  - recording -> channelizer -> squelch -> demodulator -> sink
