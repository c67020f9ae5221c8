"""All that the operator learns of a file that stays on its source's device. Nothing else of it is sent."""
