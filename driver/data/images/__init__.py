"""Folders of images: `folder` lists one, `pixels` decodes its files, and `inputs` joins it to a model."""
