"""Pretrained bases by name, from the Hugging Face Hub or a folder, and the settings that suit them."""
