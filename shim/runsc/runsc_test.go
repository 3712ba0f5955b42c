package runsc

import "testing"

func TestCheckVersion(t *testing.T) {
	for printed, good := range map[string]bool{
		"runsc version 0.0~20240729.0\nspec: 1.2.0\n":       true,
		"runsc version release-20250113.0\nspec: 1.1.0\n":   true,
		"runsc version 0.0~20221219.0\nspec: 1.0.2-dev\n":   false,
		"runsc version VERSION_MISSING\nspec: 20300101.0\n": false,
		"runc version 1.1.5\n":                              false,
		"":                                                  false,
	} {
		if err := CheckVersion(printed); (err == nil) != good {
			t.Errorf("%q: %v", printed, err)
		}
	}
}
