# Generates the recording that the manual's examples read: 4 s of the PMR446 band, as 8-bit samples
# at 250 kS/s around 446.1 MHz.
#
#   bandsaw run sample_recording.yaml [output=capture.sigmf-meta]
#
# Three stations transmit in turn, for 0.67 s each. The noise floor is quantisation noise.
#
#   446.04375 MHz   FM, a 1 kHz tone
#   446.10625 MHz   FM, a 2 kHz tone
#   446.16875 MHz   AM, a 1 kHz tone
#
# Each station is one column of the stream until `sum`.
vars:
  output: capture.sigmf-meta
blocks:
  # Keying: three cosines of 0.25 Hz, 60 degrees apart. The squelch passes 30 degrees on each side
  # of a peak.
  oscillator:
    type: signal_source
    signal: tone
    offset: 0.25
    amplitude: 1
    channels: 3
    rate: 10k
    samples: 40k
    freq: 446.106263M
  phases: {type: multiply, response: [0.866-0.5j, -1j, -0.866-0.5j]}
  cosines: {type: convert, real: true}
  keying: {type: squelch, threshold: -1.26, hang: 0, dc_limit: -300}
  # One millisecond of exp(1.5j sin(wt)), exp(0.75j sin(2wt)) and 1 + 0.5 cos(wt), w = 2 pi 1 kHz.
  modulation:
    type: multiply
    rows: 10
    response: [1.000+0.000j, 1.000+0.000j, 1.500,
               0.636+0.772j, 0.756+0.654j, 1.405,
               0.144+0.990j, 0.904+0.427j, 1.155,
               0.144+0.990j, 0.904-0.427j, 0.845,
               0.636+0.772j, 0.756-0.654j, 0.595,
               1.000+0.000j, 1.000+0.000j, 0.500,
               0.636-0.772j, 0.756+0.654j, 0.595,
               0.144-0.990j, 0.904+0.427j, 0.845,
               0.144-0.990j, 0.904-0.427j, 1.155,
               0.636-0.772j, 0.756-0.654j, 1.405]
  interpolator: {type: resample, rate: 250k}
  # Carriers at -1/4, 0 and +1/4 of the sample rate.
  carriers:
    type: multiply
    rows: 4
    response: [1,   1, 1,
               -1j, 1, 1j,
               -1,  1, -1,
               1j,  1, -1j]
  sum: {type: matrix, weights: [0.3, 0.2, 0.2]}
  # To the PMR446 grid. The error of 13 Hz keeps the quantisation noise from being periodic.
  tuning: {type: shift, offset: 6263}
  recording: {type: file_sink, path: "${output}", format: cu8}
connect:
  - oscillator -> phases -> cosines -> keying -> modulation -> interpolator
  - interpolator -> carriers -> sum -> tuning -> recording
