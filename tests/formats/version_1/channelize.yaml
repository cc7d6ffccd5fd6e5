blocks:
  input: {type: file_source, path: band.sigmf-meta}
  channelizer: {type: channelizer, spacing: 25k, select: 100.25M, passband: 0.9}
  squelch: {type: squelch, threshold: -40}
  demod: {type: fm_demod, rate: 8k}
  output: {type: file_sink, path: audio/}
connect:
- input -> channelizer
- channelizer -> squelch
- squelch -> demod
- demod -> output
