# Computes the row-wise circular convolution of two files of 32 rows of 4,096 samples, as the
# inverse FFT of the product of their FFTs.
#
#   bandsaw run convolve_rows.yaml a=first.cf32 b=second.cf32 [output=FILE]
vars:
  a:
  b:
  output: convolved.cf32
  rate: 1M
blocks:
  a:       {type: file_source, path: "${a}", rate: "${rate}"}
  b:       {type: file_source, path: "${b}", rate: "${rate}"}
  fft_a:   {type: fft, size: 4096}
  fft_b:   {type: fft, size: 4096}
  product: {type: multiply}
  inverse: {type: ifft}
  sink:    {type: file_sink, path: "${output}"}
connect:
  - a -> fft_a -> product.a
  - b -> fft_b -> product.b
  - product -> inverse -> sink
