// ResNet-18, with the names that timm and torchvision use.
#pragma once

#include <tessel/modules.hpp>

namespace resnet {

using namespace tessel;

struct block : nn::module {
    modules::conv2d conv1, conv2;
    modules::batch_norm bn1, bn2;
    modules::sequential downsample{child("downsample")};

    block(const nn::scope& where, index_t in, index_t out, index_t stride)
        : module(where),
          conv1(child("conv1"), in, out, 3, {.stride = stride, .padding = 1, .bias = false}),
          conv2(child("conv2"), out, out, 3, {.padding = 1, .bias = false}), bn1(child("bn1"), out),
          bn2(child("bn2"), out) {
        if (stride == 1) return;
        const modules::conv_options strided{.stride = stride, .bias = false};
        downsample.add<modules::conv2d>(in, out, 1, strided).add<modules::batch_norm>(out);
    }

    ndarray operator()(const ndarray& x) const {
        return relu{}(bn2(conv2(relu{}(bn1(conv1(x))))) + downsample(x));
    }
};

struct resnet18 : nn::module {
    using module::module;

    modules::conv2d conv1{child("conv1"), 3, 64, 7, {.stride = 2, .padding = 3, .bias = false}};
    modules::batch_norm bn1{child("bn1"), 64};
    modules::sequential layer1 = stage("layer1", 64, 64, 1), layer2 = stage("layer2", 64, 128, 2),
                        layer3 = stage("layer3", 128, 256, 2),
                        layer4 = stage("layer4", 256, 512, 2);
    modules::linear fc{child("fc"), 512, 1000};

    ndarray operator()(const ndarray& images) const {
        const ndarray x = max_pool(relu{}(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
        return fc(mean(layer4(layer3(layer2(layer1(x)))), {2, 3}));
    }

    modules::sequential stage(const char* name, index_t in, index_t out, index_t stride) {
        return modules::sequential(child(name)).add<block>(in, out, stride).add<block>(out, out, 1);
    }
};

} // namespace resnet
