"""The arguments of each command. A command imports its stage only when it runs, so that ako starts fast."""
