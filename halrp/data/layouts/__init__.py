"""Find the tasks, classes and splits of image files: in folders, in zip files and in tables of labels."""
