package main

import "github.com/spf13/cobra"

func (a *app) careCommands() []*cobra.Command { return nil }
