# The command completes subcommands, flags and block types. Bash falls back to file names.
complete -o default -C 'bandsaw --complete -- 2>/dev/null' bandsaw
