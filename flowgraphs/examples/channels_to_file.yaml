# Splits a recording into channels and writes them. dask_shards.py runs it on a cluster.
#
#   bandsaw run channels_to_file.yaml input=capture.sigmf-meta [output=FILE] [--shard I/N]
vars:
  input:
  output: channels.sigmf-meta
  channels: 64
blocks:
  recording:   {type: file_source, path: "${input}"}
  channelizer: {type: channelizer, channels: "${channels}"}
  sink:        {type: file_sink, path: "${output}"}
connect:
  - recording -> channelizer -> sink
