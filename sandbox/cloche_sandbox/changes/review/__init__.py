"""What a run changed, for a person or a program to read.

`whole` opens a review. `commits` reads what the run did in git, and `uncommitted` finds the changes to files that the
commits do not show. Both give pairs of `versions`, which `hunks` has git compare, and `patch` and `data` write out.
`lfs` finds the content behind pointers, and `outlook` asks what `apply` would do now. `secrets` keeps the run's secrets
out of all that.
"""
