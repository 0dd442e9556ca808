"""The `mfcn` command. One file a command: parse, call, print."""
