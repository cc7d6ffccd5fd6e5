# Splits a recording into channels and publishes each on its own topic. The stream is lossless: it
# starts when a subscriber, such as subscriber.py, has connected.
#
#   bandsaw run channels_to_zmq.yaml input=capture.sigmf-meta [channels=64] &
#   python3 subscriber.py tcp://127.0.0.1:5555 446100000
vars:
  input:
  channels: 16
  address: tcp://127.0.0.1:5555
blocks:
  recording:   {type: file_source, path: "${input}"}
  channelizer: {type: channelizer, channels: "${channels}"}
  sink:        {type: zmq_sink, address: "${address}"}
connect:
  - recording -> channelizer -> sink
