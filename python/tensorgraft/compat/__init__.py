"""Drop-in replacements: `tensorflow`, `inspect_checkpoint`, `state_dict` and `easyrec`."""
