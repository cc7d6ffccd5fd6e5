# The first half of a flowgraph in two processes: channelizes the band, and sends whole frames with
# their rate, frequencies and time to two_processes_back.yaml, which may run on another machine.
#
#   bandsaw run two_processes_front.yaml input=capture.sigmf-meta &
#   bandsaw run two_processes_back.yaml output=audio/
vars:
  input:
  spacing: 25k
  link: tcp://127.0.0.1:5555
blocks:
  source:      {type: file_source, path: "${input}"}   # or a radio
  channelizer: {type: channelizer, spacing: "${spacing}"}
  sink:        {type: zmq_sink, address: "${link}", split: false}
connect:
  - source -> channelizer -> sink
