"""The protocol of Alibaba Cloud Tablestore, translated to calls on `Database`."""
