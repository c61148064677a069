package main

import "github.com/spf13/cobra"

func (a *app) attestCommands() []*cobra.Command { return nil }
