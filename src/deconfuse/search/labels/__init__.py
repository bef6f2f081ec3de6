"""The learner of softmax experts, and its own moves."""
