# Apply this file first. All other pods need its service account, so none can start without its NetworkPolicy.
apiVersion: v1
kind: Namespace
metadata:
  name: rsic
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rsic
  namespace: rsic
  annotations:
    # EKS gives the pods short-lived credentials for this role, which must have access to the bucket.
    eks.amazonaws.com/role-arn: arn:aws:iam::YOUR-ACCOUNT:role/YOUR-ROLE
---
# Ray runs any code that it receives, so this policy restricts who can connect.
# It works only if the network plugin enforces policies. Ray's token is required in either case.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rsic
  namespace: rsic
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/is-ray-node: "yes"}
    # A RayJob's submitter sends the job to the dashboard, and the operator reads the job's status there.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: submitter}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ray-system}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {protocol: TCP, port: 8265}
