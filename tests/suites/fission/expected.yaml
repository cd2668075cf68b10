# The tests of Fission v1.27.0's integration suite that do not pass on Meitner, and why. Every other one must pass.
FAIL:
  TestEnvironmentAnnotations: It reads a standing builder pod. Meitner starts one for each build.
  TestEnvPodSpec: It reads a standing builder pod, and its init containers pull from Docker Hub.
  TestEnvVars: It reads a standing builder pod. Meitner starts one for each build.
  TestSpecMerge: It reads a pool's Deployment, where Meitner has plain pods, and its sidecars pull from a public registry.
SKIP:
  TestFunctionLogsLokiCorrelation: It needs Loki, fed with the access log of Fission's router.
  TestIdleObjectsReaper: The suite always skips it.
  TestJavaEnv: It needs Fission's JVM images.
  TestJVMJerseyEnv: It needs Fission's Jersey images.
  TestMemorySoak: It is off by default, and looks for pods in the namespace `fission`.
  TestOCIPackageNewdeployImageVolume: It checks that the kubelet mounts the package as an image volume.
  TestOCIPackagePoolmgrImageVolume: It checks that the kubelet mounts the package as an image volume.
  TestOCIPathBSecrets: It checks that the kubelet mounts the package as an image volume.
  TestPoolmgrFunctionEndpointSlice: It checks the Services by which Fission's router finds pods. Ours asks the executor.
  TestRustEnv: It needs Fission's Rust images.
  TestTenantWorkloadBindingAdmissionPolicy: It checks a policy for Fission's service accounts, which Meitner does not have.
  TestTensorflowServingEnv: It needs Fission's TensorFlow Serving image.
