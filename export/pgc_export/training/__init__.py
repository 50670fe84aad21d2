"""Train on folders of labelled clips, or on what a teacher says of unlabelled ones."""
