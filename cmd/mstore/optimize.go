package main

import "github.com/spf13/cobra"

func (a *app) optimize() *cobra.Command { return &cobra.Command{Use: "optimize", Hidden: true} }
