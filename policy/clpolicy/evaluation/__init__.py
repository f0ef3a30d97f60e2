"""From a policy and a machine to a plan: ranking, placing and explaining."""
