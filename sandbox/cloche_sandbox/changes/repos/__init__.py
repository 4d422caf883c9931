"""Carries what a run did in git from the sandbox to the user's repository, and copies nothing under a `.git`.

A commit goes this way:

1. Before any step runs, `start` notes each repository's refs, HEAD, index and stashes.
2. When the run ends, `capture` finds the repositories that it changed or made. From the `evidence`, which is untrusted,
   `capture_history` works out the refs and a pack, and `capture_checkout` each HEAD and index. The result is a
   `History`, which is plain data and is held with the run's other changes.
3. `store` opens the pack in a private repository, where the host's git checks it. The review reads it there, and so
   does `bundle`, for `export`.
4. For `apply`, `returning` prepares everything and changes nothing. `signing` signs the commits if the user's git
   would have. `plan` compares the history with the repository as it is now, through `plan_refs`, `plan_checkout` and
   `removal`, and gives a list of `Update`s. `made` builds the pack, and the repositories and worktrees that are new.
5. `update` takes git's `locks`, checks that nothing has moved, and moves the user's refs through `writing`.

For `undo`, `reversing` turns the same updates round, and they go through step 5 again.

`reading` parses what git prints, on the host and in the sandbox. `old_formats` reads what earlier releases stored.
"""
