"""Shows what a run changed, to a person or a program.

`whole` opens a review. `commits` reads what the run did in git, and `uncommitted` finds the changes to files that the
commits do not show. Both give pairs of `versions`, which `hunks` has git compare, and `patch` and `data` write out.
`lfs` finds the content behind pointers, and `outlook` asks what `apply` would do now. When a run ends, `secrets` notes
what in git holds one, and `screen` later keeps them out of all that is shown.
"""
