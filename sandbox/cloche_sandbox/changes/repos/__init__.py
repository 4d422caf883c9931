"""What a run did to git repositories: captured as plain data, read in a private store, and brought back.

`start` notes how each repository stood, and `capture` compares that with what git in the container says at the end. The
result is a `history`. `store` opens its objects for the review. `plan` turns it into an `update`, which takes git's
locks and can be reversed.
"""
