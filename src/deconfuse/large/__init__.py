"""Tables that outgrow memory or one machine, worked on a part at a time."""
