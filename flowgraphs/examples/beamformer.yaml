# Forms three beams from a recording of four antennas, one per channel. They form a linear array
# with a spacing of half a wavelength.
#
#   bandsaw run beamformer.yaml input=array.sigmf-meta [output=beams.sigmf-meta]
#
# A wave from the angle a reaches antenna n with the phase exp(j pi n sin a), and the row for that
# angle is the conjugate. For other arrays, `weights` can be a .cf32 file from numpy's tofile.
vars:
  input:
  output: beams.sigmf-meta
blocks:
  antennas: {type: file_source, path: "${input}"}
  beams:
    type: matrix
    outputs: 3
    weights: [0.25,  0.25j, -0.25, -0.25j,   # -30 degrees
              0.25,  0.25,   0.25,  0.25,    # broadside
              0.25, -0.25j, -0.25,  0.25j]   # +30 degrees
  sink:     {type: file_sink, path: "${output}"}
connect:
  - antennas -> beams -> sink
