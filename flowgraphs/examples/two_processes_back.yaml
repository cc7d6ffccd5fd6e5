# The second half of two_processes_front.yaml: demodulates every channel and writes the audio.
#
#   bandsaw run two_processes_back.yaml [output=DIR/] [link=tcp://HOST:PORT]
vars:
  output: audio/
  link: tcp://127.0.0.1:5555
blocks:
  source:      {type: zmq_source, address: "${link}"}
  demodulator: {type: fm_demod}
  sink:        {type: file_sink, path: "${output}"}
connect:
  - source -> demodulator -> sink
