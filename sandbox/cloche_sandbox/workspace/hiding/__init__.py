"""Decides which files of an area are hidden from a run.

`scanning` is the way in. It lists the tree (`listing`), has `survey` put each untracked file to the `rule`, has
`git_folder` trim each git directory, and then applies the operator's `patterns`. The rule goes by a file's name
(`names`), by the signs of a secret in it (`content`), and by whether it is plainly something else (`plain`).
"""
