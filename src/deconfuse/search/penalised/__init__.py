"""The learner of linear and smooth experts, and its own moves."""
