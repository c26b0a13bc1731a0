# Apply this first. No pod of the other files starts without its account, and so none starts without the fence.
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
    # EKS gives the pods short-lived credentials for this role, which must reach the bucket.
    eks.amazonaws.com/role-arn: arn:aws:iam::YOUR-ACCOUNT:role/YOUR-ROLE
---
# Ray runs any code that it is sent. This holds only where the network plugin enforces policies; the token holds anyway.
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
    # A RayJob's submitter sends the job to its dashboard, and the operator asks there how it is going.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: submitter}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ray-system}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {protocol: TCP, port: 8265}
