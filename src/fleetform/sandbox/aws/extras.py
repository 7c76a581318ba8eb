"""Images, key pairs, placement groups and tags."""

from typing import Any

from moto.core.responses import ActionResult, EmptyResult
from moto.moto_api._internal import mock_random

from fleetform.sandbox.aws import limits
from fleetform.sandbox.aws.instances import GONE
from fleetform.sandbox.aws.interfaces import Interfaces
from fleetform.sandbox.aws.layer import refusal
from fleetform.sandbox.aws.stock import Image


class Extras(Interfaces):
    def create_tags(self) -> ActionResult:
        ec2, ids = self.ec2, self.params.get("Resources", [])
        for id_ in ids:
            self._check_exists(id_)
        ec2.create_tags(ids, {t["Key"]: t.get("Value", "") for t in self.params.get("Tags", [])})
        return EmptyResult()

    def delete_tags(self) -> ActionResult:
        ec2, ids = self.ec2, self.params.get("Resources", [])
        for id_ in ids:
            self._check_exists(id_)
        ec2.delete_tags(ids, {tag["Key"]: tag.get("Value") for tag in self.params.get("Tags", [])})
        return EmptyResult()

    def _check_exists(self, id_: str) -> None:
        ec2 = self.ec2
        if id_.startswith("key-"):
            if not any(pair.id == id_ for pair in ec2.key_pairs.values()):
                raise refusal("InvalidKeyPair.NotFound", f"The key pair '{id_}' does not exist")
        elif id_.startswith("pg-"):
            if not any(group["GroupId"] == id_ for group in ec2.placement_groups.values()):
                raise refusal("InvalidPlacementGroup.Unknown", f"The group '{id_}' is unknown.")
        elif id_.startswith("eni-"):
            ec2.get_network_interface(id_)
        elif id_.startswith("nat-"):
            if id_ not in ec2.nat_gateways:
                raise refusal("NatGatewayNotFound", f"The Nat Gateway {id_} was not found")
        elif id_.startswith("eipalloc-"):
            ec2.address_by_allocation([id_])
        else:
            ec2.do_resources_exist([id_])

    def describe_images(self) -> Any:
        """Deprecated images are listed only on request, or by id."""
        result = self.moto("describe_images")
        if not self.params.get("IncludeDeprecated") and not self.params.get("ImageIds"):
            images = result.result["Images"]
            result.result["Images"] = [i for i in images if not hasattr(i, "deprecation_time")]
        return result

    def enable_image_deprecation(self) -> ActionResult:
        [image] = self.ec2.describe_images(ami_ids=[self.params.get("ImageId")])
        image.deprecation_time = self.params["DeprecateAt"].isoformat()
        return ActionResult({"Return": True})

    def create_image(self) -> Any:
        """An image of an instance has its architecture, and maps its data volumes too."""
        result = self.moto("create_image")
        if self.is_strict:
            instance = self.ec2.get_instance(self.params.get("InstanceId"))
            image = self.ec2.amis[result.result["ImageId"]]
            image.__class__, image.architecture = Image, instance.architecture
            image.data_devices = sorted(
                set(instance.block_device_mapping) - {image.root_device_name}
            )
        return result

    def describe_key_pairs(self) -> Any:
        result = self.moto("describe_key_pairs")
        result.result["KeyPairs"] = self.visible(result.result["KeyPairs"], lambda pair: pair.id)
        return result

    def delete_key_pair(self) -> Any:
        if id_ := self.params.get("KeyPairId"):
            names = (name for name, pair in self.ec2.key_pairs.items() if pair.id == id_)
            self.params["KeyName"] = next(names, None)
        result = self.moto("delete_key_pair")
        self.ec2.tags.pop(result.result["KeyPairId"], None)
        return result

    def create_placement_group(self) -> ActionResult:
        name, groups = self.params.get("GroupName"), self.ec2.placement_groups
        if name in groups:
            message = f"The placement group '{name}' already exists."
            raise refusal("InvalidPlacementGroup.Duplicate", message)
        id_, strategy = f"pg-{mock_random.get_random_hex(17)}", self.params.get("Strategy")
        groups[name] = {
            "GroupId": id_,
            "GroupName": name,
            "GroupArn": f"arn:aws:ec2:{self.region}:{self.ec2.account_id}:placement-group/{name}",
            "State": "available",
            "Strategy": strategy,
            "SpreadLevel": self.params.get("SpreadLevel", "rack") if strategy == "spread" else None,
        }
        self.ec2.create_tags([id_], self.tags_for("placement-group"))
        return ActionResult({"PlacementGroup": self._described(groups[name])})

    def describe_placement_groups(self) -> ActionResult:
        names, ids = self.params.get("GroupNames", []), self.params.get("GroupIds", [])
        for name in names:
            self._group(name)
        groups = [
            group
            for group in self.ec2.placement_groups.values()
            if group["GroupName"] in names or group["GroupId"] in ids or not (names or ids)
        ]
        for name, values in self.filters().items():
            groups = [group for group in groups if self._filter_value(group, name) in values]
        return ActionResult({"PlacementGroups": [self._described(group) for group in groups]})

    def delete_placement_group(self) -> ActionResult:
        name = self._group(self.params.get("GroupName"))["GroupName"]
        for instance in self.ec2.instances.values():
            if instance.placement.group_name == name and instance.state not in GONE:
                message = f"The placement group '{name}' is in use and may not be deleted."
                raise refusal("InvalidPlacementGroup.InUse", message)
        del self.ec2.placement_groups[name]
        return EmptyResult()

    def _group(self, name: str) -> Any:
        if name not in self.ec2.placement_groups:
            message = f"The placement group '{name}' is unknown."
            raise refusal("InvalidPlacementGroup.Unknown", message)
        return self.ec2.placement_groups[name]

    def _filter_value(self, group: Any, name: str) -> Any:
        if name.startswith("tag:"):
            return self.ec2.tags[group["GroupId"]].get(name.removeprefix("tag:"))
        return group.get(name.title().replace("-", ""))

    def _described(self, group: Any) -> Any:
        tags = self.ec2.tags[group["GroupId"]]
        return {**group, "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}

    def describe_account_attributes(self) -> Any:
        result = self.moto("describe_account_attributes")
        limit = str(limits.of(self.account.settings, "elastic ips"))
        for attribute in result.result["AccountAttributes"]:
            if attribute["AttributeName"].endswith("max-elastic-ips"):
                attribute["AttributeValues"] = [{"AttributeValue": limit}]
        return result
