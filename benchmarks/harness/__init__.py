"""Running a suite, and taking its results into results/ and the docs."""
