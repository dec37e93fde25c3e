"""Made-up traffic, billed by a simulated provider. It feeds the demo, and gives tests known causes. Pure."""
