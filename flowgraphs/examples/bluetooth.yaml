# Demodulates all 40 channels of Bluetooth Low Energy, 2402 to 2480 MHz, into one file each.
# The recording must cover them, for example with 80 MS/s around 2441 MHz.
#
#   bandsaw run bluetooth.yaml input=capture.sigmf-meta [squelch=-50] [output=DIR/]
#
# Each file has four samples per bit: near +1/8 for a one, -1/8 for a zero, and 0 between packets.
vars:
  input:
  squelch: -40   # dBFS; `bandsaw channelize` without --out prints the idle channels' power
  output: bluetooth/
blocks:
  recording:   {type: file_source, path: "${input}"}
  channelizer: {type: channelizer, spacing: 2M, grid: 2402M, select: 2402M..2480M}
  # The preamble lasts 8 microseconds.
  squelch:     {type: squelch, threshold: "${squelch}", window: 4e-6, hang: 8e-6}
  demodulator: {type: fm_demod}
  sink:        {type: file_sink, path: "${output}"}
connect:
  - recording -> channelizer -> squelch -> demodulator -> sink
