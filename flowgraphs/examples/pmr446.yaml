# Demodulates all 16 PMR446 channels into one WAV file each. The recording must cover
# 446.0 to 446.2 MHz.
#
#   bandsaw run pmr446.yaml input=capture.sigmf-meta [squelch=-60] [output=DIR/]
vars:
  input:
  squelch: -50   # dBFS; `bandsaw channelize` without --out prints the idle channels' power
  output: pmr446/
blocks:
  recording:   {type: file_source, path: "${input}"}
  channelizer: {type: channelizer, spacing: 12.5k, grid: 446.00625M, select: 446.0M..446.2M}
  squelch:     {type: squelch, threshold: "${squelch}"}
  # Two-way radios apply pre-emphasis. This de-emphasis attenuates a 1 kHz tone by 14 dB.
  demodulator: {type: fm_demod, rate: 8k, high: 3k, deviation: 2.5k, deemphasis: 750}
  sink:        {type: file_sink, path: "${output}"}
connect:
  - recording -> channelizer -> squelch -> demodulator -> sink
