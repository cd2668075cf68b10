apiVersion: v2
name: meitner
description: Apps and functions on Kubernetes, deployed by git push
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
keywords: [serverless, functions, gitops, fission]
